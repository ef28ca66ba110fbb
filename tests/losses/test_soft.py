from nkd.losses import check_loss, soft_target_loss


def test_soft_target_loss_passes_gradient_check():
    assert check_loss(lambda student, teacher, labels: soft_target_loss(student, teacher, 3.0).mean(), classes=3)
