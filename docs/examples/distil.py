"""Train a teacher, distil it with the paper's loss, and plot α and each term's gradient.

python distil.py [--sample]    # NSL-KDD, or generated traffic
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

from nkd.data import load_nsl_kdd
from nkd.losses import AdaptiveLoss, balanced_weights, cross_entropy
from nkd.nn import Adam, Network

STEP_COUNT, BATCH_SIZE, PLOT_WINDOW = 3000, 256, 50

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--sample", action="store_true", help="use generated traffic instead of NSL-KDD")
sample = parser.parse_args().sample
inputs, labels, test_inputs, test_labels, classes = load_nsl_kdd(sample=sample)
rng = np.random.default_rng(0)

# 1. The teacher learns from the labels. Each step is: forward, loss, backward, update.
teacher = Network.random((inputs.shape[1], 128, 64, len(classes)), rng)
optimizer = Adam(teacher.parameters, learning_rate=1e-3)
for _ in range(STEP_COUNT):
    row_indices = rng.integers(len(inputs), size=BATCH_SIZE)
    forward = teacher.forward(inputs[row_indices])
    result = cross_entropy(forward.logits, labels[row_indices]).mean()
    optimizer.step(teacher.backward(forward, result.grad))
teacher_logits = teacher.logits(inputs)

# 2. The student learns from α · soft + (1 - α) · hard, where α grows with its distance from the teacher.
student = Network.random((inputs.shape[1], 32, 16, len(classes)), rng)
optimizer = Adam(student.parameters, learning_rate=1e-3)
loss = AdaptiveLoss(temperature=4, gamma=2, class_weights=balanced_weights(labels, len(classes)))
alpha_quartiles, gradient_norms = [], []
for _ in range(STEP_COUNT):
    row_indices = rng.integers(len(inputs), size=BATCH_SIZE)
    forward = student.forward(inputs[row_indices])
    result = loss(forward.logits, teacher_logits[row_indices], labels[row_indices])
    # Backpropagation is linear, so the terms can pass separately. `backward` reuses its buffer, hence the copies.
    soft_gradient = student.backward(forward, result.soft_grad).copy()
    hard_gradient = student.backward(forward, result.hard_grad).copy()
    optimizer.step(soft_gradient + hard_gradient)
    alpha_quartiles.append(np.percentile(result.alpha, [75, 50, 25]))
    gradient_norms.append([np.linalg.norm(soft_gradient), np.linalg.norm(hard_gradient)])

# 3. The test rows only report. One seed is an illustration: `reproduce.compare` gives intervals.
data_name = "generated traffic" if sample else "NSL-KDD"
for name, network in {"teacher": teacher, "student": student}.items():
    is_alarm = network.logits(test_inputs).argmax(axis=1) > 0
    recall, false_alarm_rate = is_alarm[test_labels > 0].mean(), is_alarm[test_labels == 0].mean()
    print(f"{name} on {data_name}: recall {recall:.1%}, false alarms {false_alarm_rate:.1%}")

# 4. The median α stays at 1 - 1/e, because β = 1 / median(D) rescales every batch.
figure, (alpha_axes, gradient_axes) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
for axes, history, names in (
    (alpha_axes, alpha_quartiles, ["upper quartile", "median", "lower quartile"]),
    (gradient_axes, gradient_norms, ["soft term", "hard term"]),
):
    window_means = np.reshape(history, (-1, PLOT_WINDOW, len(names))).mean(axis=1)
    axes.plot(np.arange(PLOT_WINDOW, STEP_COUNT + 1, PLOT_WINDOW), window_means, label=names)
    axes.legend()
alpha_axes.set(xlabel="step", ylabel="α within a batch", ylim=(0, 1))
gradient_axes.set(xlabel="step", ylabel="norm of the parameter gradient", yscale="log")
figure.suptitle(f"Distillation on {data_name}: means of {PLOT_WINDOW} steps")
figure.savefig("distil.png")
print("wrote distil.png")
