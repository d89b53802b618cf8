"""Operations that choose among other operations, or among their functions."""
