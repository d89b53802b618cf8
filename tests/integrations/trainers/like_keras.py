"""Keras 3's fit and evaluate, with the channels last."""

import keras

from tests.integrations.trainers.both_ways import both_ways


@both_ways
def fit(way):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [keras.Input((6, 6, 3)), layers.Conv2D(2, 3), layers.Flatten(), layers.Dense(10, "softmax")]
    )
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
    train = way.dataloader("train", "NHWC", batch_size=8, shuffle=True)
    test = way.dataloader("test", "NHWC", batch_size=8)
    history = model.fit(train, validation_data=test, epochs=2, shuffle=False, verbose=0).history
    return {**history, "steps": int(model.optimizer.iterations)}
