"""A multilayer perceptron with its gradients. In order: layers, activations, softmax, network, optimizers, soap."""

from nkd.nn.activations import Activation, ReLU, Tanh
from nkd.nn.gradcheck import GradientCheck, check_gradient
from nkd.nn.layers import Dense, drop_units, split_into_layers
from nkd.nn.network import ForwardPass, Network, parameter_count
from nkd.nn.optimizers import SGD, Adam, Optimizer
from nkd.nn.soap import SOAP
from nkd.nn.softmax import log_softmax, softmax, softmax_backward

__all__ = [
    "SGD",
    "SOAP",
    "Activation",
    "Adam",
    "Dense",
    "ForwardPass",
    "GradientCheck",
    "Network",
    "Optimizer",
    "ReLU",
    "Tanh",
    "check_gradient",
    "drop_units",
    "log_softmax",
    "parameter_count",
    "softmax",
    "softmax_backward",
    "split_into_layers",
]
