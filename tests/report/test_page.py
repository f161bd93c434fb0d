import html
import json
import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

CHART_PNG = Path(__file__).parents[2] / "bench" / "report" / "chart-png.sh"

needs_chromium = pytest.mark.skipif(
    not shutil.which("chromium"), reason="chromium is not installed"
)

# Runs after the page's own scripts, and leaves what it saw in the title.
OBSERVER = """<script>
const colouredPixels = (canvas) =>
  canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data
    .filter((red, i, pixels) => i % 4 === 0 && pixels[i + 3] && Math.abs(red - pixels[i + 2]) > 60)
    .length;
const all = (selector) => [...document.querySelectorAll(selector)];
document.title = JSON.stringify({
  charts: Object.fromEntries(all(".chart canvas").map((c) => [c.dataset.chart, colouredPixels(c)])),
  pictures: all("figure canvas").map(colouredPixels),
  finding: all("h1")[0].textContent,
  facts: all("dd").map((fact) => fact.textContent),
  answers: all("header dd").map((answer) => answer.textContent),
  injected: all("img, dd *").length,
});
console.log("observed");
</script>"""


def test_the_page_refers_to_no_other_file(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert not re.search(r"<[a-z]+ [^<>]*\b(src|href)=|@import|url\(", page)


@needs_chromium
def test_the_charts_are_drawn_with_no_console_error(folder, report, tmp_path):
    page = tmp_path / "report.html"
    page.write_bytes((folder / "report.html").read_bytes() + OBSERVER.encode())
    done = subprocess.run(
        [
            *("chromium", "--headless", f"--user-data-dir={tmp_path / 'profile'}"),
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
            *("--disable-background-networking", "--enable-logging=stderr"),
            *("--dump-dom", page.as_uri()),
        ],
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    assert re.findall(r'CONSOLE.*?\] "(.*)", source', done.stderr) == ["observed"]
    seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", done.stdout)[1]))
    assert {name for name, pixels in seen["charts"].items() if pixels > 20} == {
        *("speedup", "masks", "latency", "gflops", "sharing", "decode", "bandwidth"),
        *("prompt", "token", "isa", "threads", "decode-threads", "cache-prompt", "cache-token"),
    }
    assert [pixels > 1000 for pixels in seen["pictures"]] == [True] * 6
    assert seen["finding"] == report["finding"]
    assert {report["model"]["name"], report["command"]} <= set(seen["facts"])
    assert seen["answers"] == [*report["answers"].values(), *report["settings"].values()]
    assert seen["injected"] == 0


@needs_chromium
def test_one_chart_becomes_a_png(folder, tmp_path):
    subprocess.run(
        [CHART_PNG, folder / "report.html", "speedup", tmp_path / "chart.png"], check=True
    )
    assert struct.unpack(">4sII", (tmp_path / "chart.png").read_bytes()[12:24]) == (
        b"IHDR",
        1600,
        880,
    )
