import numpy as np

from nkd.teachers.kmeans import run_kmeans


def test_kmeans_corrects_initial_assignment_and_drops_empty_cluster():
    points = np.array([[0.0], [2.0], [10.0], [12.0]])
    initial_distances = 1 - np.eye(3)[:, [0, 2, 2, 2]]
    distances = run_kmeans(points, initial_distances, 2)
    assert distances.tolist() == [[1, 1, 81, 121], [121, 81, 1, 1]]  # the centres are 1 and 11
