"""`sandgate audit verify`, `query` and `report`."""

import csv
import gzip
import hashlib
import hmac
import io
import json
import os
import pty
import subprocess
from contextlib import suppress
from html.parser import HTMLParser

import httpx
import pytest

from lab.process import Process, eventually
from lab.sandgate import run
from support import client

KEY = "0123456789abcdef" * 4
HOSTILE = '=cmd|"<script>alert(1)</script>\x1b[2J\x9b\u202e\n'


def sealed(record, key=None):
    """A line, by the method that docs/audit.md gives."""
    body = json.dumps(record, separators=(",", ":"))[:-1].encode()
    digest = hmac.new(key.encode(), body, "sha256") if key else hashlib.sha256(body)
    return f'{body.decode()},"hash":"{digest.hexdigest()}"}}\n'


def chain(replica, changes):
    lines, prev = [], ""
    for seq, change in enumerate(changes, 1):
        base = {
            "time": "2026-01-01T00:00:00Z",
            "source": "gateway",
            "decision": "allow",
            "rules": [],
        }
        lines.append(
            sealed({"version": 1, "replica": replica, "seq": seq, **base, **change, "prev": prev})
        )
        prev = json.loads(lines[-1])["hash"]
    return "".join(lines)


def rehashed(line, **changes):
    record = json.loads(line) | changes
    return sealed({field: it for field, it in record.items() if field not in ("hash", "key_id")})


@pytest.fixture
def written(start, tmp_path, cleanup):
    """Runs sandgate for eight records, and returns the log's lines and its head."""

    def written(keyed=False):
        (tmp_path / "audit.key").write_text(KEY + "\n")
        audit = {"file": "audit.jsonl"} | ({"key_file": "audit.key"} if keyed else {})
        sandgate = start(gateway={}, audit=audit)
        for _ in range(7):
            cleanup(client(sandgate, "a")).post("/v1/pools")
        head = httpx.get(sandgate.urls["admin"] + "/audit/head", trust_env=False).text
        sandgate.stop()
        return sandgate.audit_file.read_text().splitlines(keepends=True), head

    return written


def verify(lines, *options):
    done = run("audit", "verify", *options, "-", stdin="".join(lines))
    assert done.returncode == (0 if done.stdout.startswith("ok") else 1), done
    return done.stdout


def test_verify_names_the_first_record_that_was_touched(written):
    log, head = written()
    assert verify(log, "--head", head) == f"ok: records 1 to 8, not keyed; head {head}"
    assert rehashed(log[3]) == log[3]
    for tampered, place, words in [
        ([*log[:3], log[3].replace("deny", "warn"), *log[4:]], "-:4: record 4 ", "was edited"),
        ([*log[:3], log[3].replace('":4,', '":5,'), *log[4:]], "-:4: record 4 ", "was edited"),
        ([*log[:3], log[3][:-2] + ',"x":1}\n', *log[4:]], "-:4: record 4 ", "was edited"),
        ([*log[:3], rehashed(log[3], tenant="b"), *log[4:]], "-:5: record 4 ", "hashed anew"),
        ([*log[:3], log[3][:90] + "\n", *log[4:]], "-:4: record 4 ", "was removed"),
        ([*log[:3], "{ " + log[3][1:], *log[3:]], "-:4: this line", "inserted"),
        ([*log[:3], log[3].replace('"prev"', '"x"'), *log[3:]], "-:4: this line", "inserted"),
        (log[:3] + log[4:], "-:4: record 4 ", "was removed"),
        (log[1:], "-:1: record 1 ", "were removed"),
        ([*log[:3], log[4], log[3], *log[5:]], "-:4: record 4 ", "or moved"),
        (log[:4] + log[3:], "-:5: record 4 ", "repeated"),
        ([*log[:7], log[7][:90] + "\n"], "-:8: ", "damaged"),
        ([log[0].replace('"version":1', '"version":2')], "-:1: ", "a later sandgate"),
        (["nothing"], "-: ", "no audit record"),
        ([], "the input", "no audit record"),
    ]:
        assert verify(tampered).startswith(f"FAILED: {place}") and words in verify(tampered)
    assert verify(log[1:], "--partial").startswith("ok: records 2 to 8")

    # Only a head that was kept elsewhere shows these two.
    for tampered, words in (
        (log[:6], "cut off"),
        ([*log[:7], rehashed(log[7], tenant="b")], "saved"),
    ):
        assert verify(tampered).startswith("ok") and words in verify(tampered, "--head", head)


def test_keyed_chain_cannot_be_written_anew(written, tmp_path):
    written()
    log, _ = written(keyed=True)
    key = ("--key-file", tmp_path / "audit.key")
    assert verify(log, *key).startswith("ok: records 1 to 17, keyed")
    last = json.loads(log[-1])
    assert sealed({field: it for field, it in last.items() if field != "hash"}, KEY) == log[-1]
    assert "pass that key" in verify(log)
    assert "under no key" in verify([*log[:-1], rehashed(log[-1], tenant="b")], *key)
    assert "under no key" in verify([*log, chain("forged", [{}])], *key)


@pytest.fixture
def logs(tmp_path):
    """Two replicas' logs, whose records alternate in time. One is compressed."""
    denial = {"decision": "deny", "rules": ["images", "storage"], "source": "webhook"}
    changes = [
        {"tenant": "a", "subject": "ann", "name": "s1"},
        {"tenant": "b", "subject": "bob", "name": "s2"},
        {"tenant": "a", "subject": HOSTILE, "name": HOSTILE, **denial},
        {"tenant": "b", "subject": "bob", "name": "s1", "decision": "warn", "rules": ["images"]},
        {"decision": "deny", "rules": ["authentication"], "count": 40},
    ]
    for day, change in enumerate(changes, 1):
        change |= {"time": f"2026-01-0{day}T12:00:00Z", "request_id": str(day)}
    (tmp_path / "one").write_text(chain("one", changes[::2]))
    (tmp_path / "two.gz").write_bytes(gzip.compress(chain("two", changes[1::2]).encode()))
    return tmp_path / "two.gz", tmp_path / "one"


def days(done):
    assert done.returncode == 0, done
    return "".join(json.loads(line)["request_id"] for line in done.stdout.splitlines())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", "12345"),
        ("--tenant a", "13"),
        ("--subject bob --subject ann", "124"),
        ("--sandbox s1", "14"),
        ("--decision deny,warn", "345"),
        ("--rule storage", "3"),
        ("--rule images --tenant b", "4"),
        ("--since 2026-01-02 --until 2026-01-04T13:00:00+01:00", "23"),
        ("--since 90m", ""),
        ("--until 1d", "12345"),
    ],
)
def test_query_filters_and_merges(logs, options, expected):
    assert days(run("audit", "query", "-ojson", *options.split(), *logs)) == expected


def test_what_kubectl_logs_prints_can_be_read(logs):
    lines = ["INFO listening", *logs[1].read_text().splitlines(), "WARN {odd}"]
    text = "".join(f"[pod/sandgate-0/sandgate] 2026-01-01T00:00:00Z {line}\r\n" for line in lines)
    assert days(run("audit", "query", "-ojson", "-", stdin=text)) == "135"
    assert verify([text]).startswith("ok")
    assert run("audit", "verify", *logs).stdout.count("ok: ") == 2


def test_bad_input_is_an_error(logs, tmp_path):
    assert run("audit", "query", "--since", "2026-01-01T10:00", *logs).returncode == 2
    assert run("audit", "query", "--rule", "foreign_sandbox", *logs).returncode == 2
    (tmp_path / "wide").write_text(logs[1].read_text(), encoding="utf-16")
    (tmp_path / "cut.gz").write_bytes(logs[0].read_bytes()[:-20])
    for name in ("wide", "cut.gz", "absent"):
        done = run("audit", "query", tmp_path / name)
        assert done.returncode == 1 and name in done.stderr
    assert run("audit", "report", "--out", *logs).returncode == 1
    assert gzip.decompress(logs[0].read_bytes())


def test_callers_text_stays_text(logs):
    logs[1].write_text(logs[1].read_text().replace("\\u009b", "\x9b"))
    table, sheet, lines = (
        run("audit", "query", "-o", form, *logs).stdout for form in ("table", "csv", "json")
    )
    for output in (table, sheet, lines):
        assert output.replace("\n", "").isprintable()
    assert len(table.splitlines()) == 6
    assert list(csv.DictReader(io.StringIO(sheet)))[2]["subject"].startswith("'=cmd|\"<script>")
    assert json.loads(lines.splitlines()[2])["subject"] == HOSTILE


def test_follow_misses_nothing_across_rotations(start, cleanup, tmp_path):
    sandgate = start(gateway={}, audit={"file": "audit.jsonl", "max_file_bytes": 1500})
    command = ["audit", "query", "--follow", "-ojson", "--tenant=a", sandgate.audit_file]
    follower = cleanup(Process([os.environ["SANDGATE_BIN"], *command], tmp_path / "followed"))
    a = cleanup(client(sandgate, "a"))
    for number in range(60):
        a.post("/v1/pools", headers={"X-Request-ID": str(number)})
        eventually(follower.log.read_text, 5)
    eventually(lambda: '"59"' in follower.log.read_text(), 5)
    seen = [json.loads(line)["request_id"] for line in follower.log.read_text().splitlines()]
    assert seen == list(map(str, range(60)))


def test_progress_shows_only_on_a_terminal(logs):
    ours, theirs = pty.openpty()
    command = [os.environ["SANDGATE_BIN"], "audit", "query", *logs]
    subprocess.run(
        command, stdout=subprocess.DEVNULL, stderr=theirs, env={"TERM": "xterm"}, check=True
    )
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        shown = terminal.read(4096)
    assert b"KiB" in shown
    assert run("audit", "query", *logs).stderr == ""


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text.append(data)


def test_report_counts_and_is_self_contained(logs):
    page = Page(run("audit", "report", *logs).stdout)
    assert "41 denied 1 warned 2 allowed" in " ".join(page.text)
    counts = {it["data-value"]: it["title"] for _, it in page.tags if "data-facet" in it}
    assert (counts["images"], counts["bob"]) == ("1 denied, 1 warned", "0 denied, 1 warned")
    assert sum("data-time" in attributes for _, attributes in page.tags) == 3
    assert [tag for tag, _ in page.tags].count("script") == 1
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.tags)
    assert any("<script>alert(1)</script>\\u{1b}" in text for text in page.text)


def test_report_keeps_a_rare_record_among_many():
    noise = {"decision": "deny", "rules": ["images"], "tenant": "noisy"}
    log = chain(
        "one", [noise] * 50 + [noise | {"tenant": "rare", "name": "needle"}] + [noise] * 5000
    )
    page = Page(run("audit", "report", "-", stdin=log).stdout)
    assert "needle" in page.text and "5051" in page.text
    assert sum("data-time" in attributes for _, attributes in page.tags) == 2006
