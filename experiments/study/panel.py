"""Simulated raters on a running `bpg collect`, through its pages as a browser would."""

import http.client
import re
import subprocess
import time
import urllib.parse

from experiments.study.processes import BPG


class Collecting:
    """The server, as a process that can be killed and started again at the same address."""

    def __init__(self, *flags: str) -> None:
        self._flags, self.port = flags, 0
        self.links: dict[str, str] = {}
        self.start()

    def start(self) -> None:
        command = [*BPG, "collect", f"--port={self.port}", *self._flags]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout is not None
        while ": http" in (line := self.process.stdout.readline()):
            name, _, link = line.strip().partition(": ")
            self.links[name] = link
        self.port = urllib.parse.urlsplit(self.links["organiser"]).port or 0

    def kill(self) -> None:
        self.process.kill()
        self.process.communicate()

    def stop(self) -> str:
        self.process.terminate()
        return self.process.communicate(timeout=60)[0]


def request(link: str, form: dict[str, str] | None = None, **headers: str) -> tuple[int, str]:
    """The status and the page. Redirects are not followed."""
    address = urllib.parse.urlsplit(link)
    connection = http.client.HTTPConnection(address.netloc, timeout=60)
    try:
        body = None if form is None else urllib.parse.urlencode(form)
        connection.request(
            "POST" if body else "GET", f"{address.path}?{address.query}", body, headers
        )
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def persist(link: str, form: dict[str, str] | None = None) -> tuple[int, str, float]:
    """Tries until the server answers. The last value is the seconds of the try that it answered."""
    while True:
        began = time.perf_counter()
        try:
            return *request(link, form), time.perf_counter() - began
        except (OSError, http.client.HTTPException):
            time.sleep(0.1)


def task_on(page: str) -> str | None:
    found = re.search(r'name="task" value="([^"]+)"', page)
    return found[1] if found else None


def replies_on(page: str) -> list[str]:
    return re.findall(r'<section class="reply">\s*<h2>.*</h2>\s*<div [^>]*><p [^>]*>([^<]*)', page)
