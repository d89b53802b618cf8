"""Replaces the data module of ljh0v0/D3PM-Pytorch. Set BATCHWELL_URL."""

import batchwell


def get_train_data(conf):
    client, name = batchwell.Client(), conf.dataset.name.lower()
    return client.dataset(name, recipe="d3pm"), client.dataset(name, recipe="d3pm", split="test")
