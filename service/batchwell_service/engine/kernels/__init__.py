"""Compiled pieces that the stages share. Each gives the same bits on every CPU."""
