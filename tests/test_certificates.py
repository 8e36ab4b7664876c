"""Certificates that are given as files."""

import shutil
import ssl

import httpx
import pytest
from cryptography import x509

from lab.pki import Pki
from lab.process import eventually


def test_files_reload_and_a_half_replaced_pair_is_not_used(start, tmp_path):
    (tmp_path / "new").mkdir()
    old, new = Pki(tmp_path, days=10), Pki(tmp_path / "new", days=20)
    sandgate = start(gateway={"tls": old.tls_table()}, webhook={"tls": old.tls_table()})

    def served_under(pki):
        return all(
            httpx.get(sandgate.urls[name], verify=pki.trust(), trust_env=False).status_code
            for name in ("gateway", "webhook")
        )

    shutil.copy(new.cert, old.cert)
    eventually(lambda: "keeps its last good certificate" in sandgate.log.read_text(), 10)
    assert served_under(old)
    shutil.copy(new.key, old.key)
    eventually(lambda: served_under(new), 5)
    expires = x509.load_pem_x509_certificate(new.cert.read_bytes()).not_valid_after_utc
    metric = 'sandgate_certificate_expiry_timestamp_seconds{listener="webhook"}'
    assert sandgate.metrics()[metric] == expires.timestamp()


def test_webhook_can_require_the_api_servers_certificate(start, tmp_path):
    pki = Pki(tmp_path)
    required = {"client_ca_file": str(pki.ca), "client_names": ["kube-apiserver"]}
    sandgate = start(webhook={"tls": pki.tls_table(), **required})

    def post(identity=None):
        trust = pki.trust()
        if identity:
            trust.load_cert_chain(*identity)
        return httpx.post(sandgate.urls["webhook"] + "/validate", verify=trust, trust_env=False)

    (tmp_path / "other").mkdir()
    for identity in (None, Pki(tmp_path / "other").client("kube-apiserver")):
        with pytest.raises((httpx.TransportError, ssl.SSLError)):
            post(identity)
    assert post(pki.client("a-kubelet")).status_code == 403
    assert "not JSON" in post(pki.client("kube-apiserver")).text
