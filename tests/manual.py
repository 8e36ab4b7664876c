"""Reads the manual's Markdown, and runs its code blocks. test_docs.py says what each must do."""

import os
import re
import signal
import subprocess
import tomllib
from contextlib import ExitStack, suppress
from pathlib import Path

import tomli_w
from markdown_it import MarkdownIt

from lab.installed import ROOT, STATE
from lab.process import free_port

PAGES = sorted(str(it.relative_to(ROOT)) for it in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# Addresses from the manual, which a test must replace with its own before it runs a block.
EXAMPLE_ADDRESS = re.compile(r"(\.example|\.svc|127\.0\.0\.1|0\.0\.0\.0):[89]\d{3}\b|//id\.example")


def tokens(name):
    return MarkdownIt("commonmark").enable("table").parse((ROOT / name).read_text())


def code_blocks(name):
    """A fenced block with no language is a diagram."""
    return [it.content for it in tokens(name) if it.type == "fence" and it.info]


def anchors(name):
    """As GitHub derives them from the headings."""
    parsed = tokens(name)
    titles = [parsed[i + 1].content for i, it in enumerate(parsed) if it.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(name):
    """The targets of a page's links and images."""
    inline = [child for token in tokens(name) for child in token.children or []]
    return [link for it in inline if (link := it.attrs.get("href") or it.attrs.get("src"))]


class Page(ExitStack):
    """A reader of one page, with a working directory and a shell whose variables last."""

    def __init__(self, name, directory):
        super().__init__()
        self.name, self.directory, self.replacements = name, directory, {}
        self.blocks, self.used = code_blocks(name), set()
        (directory / "bin").mkdir()
        (directory / "bin/sandgate").symlink_to(Path(os.environ["SANDGATE_BIN"]).resolve())
        for folder in ("charts", "manifests"):
            (directory / folder).symlink_to(ROOT / folder)
        self.env = {"HOME": str(directory), "PATH": f"{directory}/bin:{os.environ['PATH']}"}

    def block(self, text):
        """The one block that contains `text`, after the replacements."""
        found = [block for block in self.blocks if text in block]
        assert len(found) == 1, f"{self.name} has {len(found)} blocks with {text!r}"
        [block] = found
        self.used.add(block)
        for old, new in self.replacements.items():
            block = block.replace(old, str(new))
        assert not EXAMPLE_ADDRESS.search(block), block
        return block

    def save(self, text, file):
        (self.directory / file).write_text(self.block(text))
        return self.directory / file

    def configure(self, **tables):
        """Merges `tables` into sandgate.toml."""
        file = self.directory / "sandgate.toml"
        config = tomllib.loads(file.read_text()) if file.exists() else {}
        for name, values in tables.items():
            config[name] = config.get(name, {}) | values
        file.write_text(tomli_w.dumps(config))

    def run(self, *command, status=0):
        """Returns all output. That goes through a file, which a background job may keep open."""
        log = self.directory / "output"
        with log.open("w") as out:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": out}
            done = subprocess.run(command, cwd=self.directory, env=self.env, timeout=60, **streams)
        output = log.read_text()
        log.unlink()
        assert done.returncode == status, f"{command[-1]}\n{output}"
        return output

    def shell(self, text, status=0):
        """Runs a shell block. Its background jobs run until `stop_jobs`, or the end of the test."""
        script = f"trap 'env -0 >.env; jobs -p >>.jobs' EXIT\n{self.block(text)}"
        output = self.run("bash", "-aeuo", "pipefail", "-c", script, status=status)
        variables = (self.directory / ".env").read_text().split("\0")[:-1]
        self.env = dict(variable.split("=", 1) for variable in variables)
        return output

    def stop_jobs(self):
        jobs = self.directory / ".jobs"
        for pid in jobs.read_text().split() if jobs.exists() else []:
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        jobs.unlink(missing_ok=True)

    def shows(self, text, output):
        """Checks a block of sample output, in which `…` stands for anything."""
        pattern = ".*".join(map(re.escape, self.block(text).strip().split("…")))
        assert re.search(pattern, output), output

    def use_cluster(self, cluster):
        self.env["KUBECONFIG"] = str(cluster.kubeconfig())

    def use_install(self, installed):
        """Points kubectl and the example addresses at `installed`, and trusts its CA."""
        self.use_cluster(installed.cluster)
        ca = self.directory / "ca.crt"
        ca.write_text(installed.secret(STATE, "ca.crt"))
        self.env |= {"SSL_CERT_FILE": str(ca), "CURL_CA_BUNDLE": str(ca)}
        self.replacements |= {
            "sandgate.example:8443": installed.urls["gateway"].removeprefix("https://"),
            "http://127.0.0.1:9090": installed.replicas[0].urls["admin"],
        }

    def use_replica(self, replica):
        """Runs here what the page runs in one of sandgate's pods, on the files of `replica`."""
        self.replacements |= {
            "kubectl -n sandgate-system exec deploy/sandgate -- ": "",
            "kubectl -n sandgate-system exec POD -- ": "",
            "/etc/sandgate/config/sandgate.toml": replica.config_file,
        }
        self.replacements.setdefault("/var/log/sandgate", replica.audit_file)

    def use_free_ports(self, *addresses):
        """Replaces each address with one on loopback, and returns the new ports."""
        ports = [free_port() for _ in addresses]
        for address, port in zip(addresses, ports, strict=True):
            self.replacements[address] = f"127.0.0.1:{port}"
        return ports
