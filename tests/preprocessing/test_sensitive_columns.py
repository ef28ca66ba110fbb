import numpy as np
import pandas as pd
import pytest

import nkd
from nkd.data.schema import FEATURES
from nkd.preprocessing import select_features
from nkd.table import to_columns

SENSITIVE_NAMES = """password mqtt.passwd Pwd new_password pass api_key X-Auth-Token client_secret Cookie authorization
user username TargetUserName cs-username suser user.name login email mailfrom rcptto host hostname dhost http.hostname
tls.sni requested_server_name domain query dns.rrname url http.request.full_uri cs-uri-stem url.original referrer"""
CATEGORY_NAMES = "auth_method user_agent is_guest_login has_password host_os url_scheme qtype_name application_name"
STATISTIC_NAMES = "password_length failed_password_count flows_per_user url_length token_count dst_host_count hosts"


def select_with_column(name, values, **options):
    columns = to_columns({"bytes": np.arange(60) % 7, name: np.resize(np.array(values, object), 60)})
    return select_features(columns, None, **options)


@pytest.mark.parametrize("name", SENSITIVE_NAMES.split())
def test_sensitive_name_is_excluded_unless_used(name):
    assert select_with_column(name, ["-", "abc"]).left_out[name].startswith("may hold")
    assert name in select_with_column(name, ["-", "abc"], use=[name]).included


@pytest.mark.parametrize("name", ["password", "pin", "user_id"])
def test_numeric_credential_is_excluded(name):
    assert select_with_column(name, [123456, 1234]).left_out[name].startswith("may hold")


@pytest.mark.parametrize(
    "values",
    [
        ["-", "ann@example.org"],
        ["a", "b", "c", "https://example.org/x"],
        ["-", "", "mail.example.org", "printer.local"],
        ["none", "Bearer abcdefghijklmnopqrstuv"],
        ["/", "/login?password=abc"],
    ],
)
def test_sensitive_values_are_excluded_under_any_name(values):
    assert select_with_column("detail", values).left_out["detail"].startswith("may hold")


def test_ordinary_categories_and_statistics_are_kept():
    for name in [*CATEGORY_NAMES.split(), *FEATURES]:
        values = ["TLS.Google", "login.failed", "HTTP/1.1"] if name in CATEGORY_NAMES else [0, 1, 1]
        assert name in select_with_column(name, values).included
    for name in STATISTIC_NAMES.split():
        assert name in select_with_column(name, [0, 1, 1]).included


@pytest.mark.parametrize("multiclass", [False, True])
def test_model_file_and_export_contain_no_credential(quick, traffic, tmp_path, multiclass):
    features, labels = traffic
    is_attack = (labels != "normal").to_numpy()
    passwords = pd.Series(np.where(is_attack, np.resize(["hunter2", "hunter3"], len(labels)), "-"))
    detector = nkd.Detector(quick, multiclass=multiclass).fit(features.assign(password=passwords), is_attack * 1)
    detector.save(tmp_path / "model.npz")
    nkd.export.export(detector, "c", tmp_path / "model.h")
    assert b"hunter" not in np.load(tmp_path / "model.npz")["meta"].tobytes() + (tmp_path / "model.h").read_bytes()
