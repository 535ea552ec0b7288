"""Runs the examples in the README and the docs.

A page's Python blocks and `castiron` commands run in order, as a reader would type them, with the names and
files of `what_examples_are_given`. A C++ block is a quotation from the source, or must compile. Of the other
commands, which build, download or need a GPU, only the targets and files that they name are checked.
"""

from __future__ import annotations

import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import castiron
from commands import PROGRAMS, ROOT
from support import Target

PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if page.exists()]

# What the C++ blocks take from the reader's own program.
CPP_GIVEN = """
#include <castiron/engine.h>
extern DLTensor x;
extern castiron::Stream stream;
extern castiron::Context context;
extern std::vector<DLTensor> inputs;
extern std::vector<void*> my_outputs;
struct { void* take(size_t, castiron::Stream); void give_back(void*); } pool;
void launch_scale(void*, const void*, double, castiron::Stream);
"""


def blocks_of(page: Path) -> Iterator[tuple[str, str]]:
    """Each block's language, and its code, padded so that a traceback gives the page's line."""
    text = page.read_text()
    for block in re.finditer(r"^```(\w+)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL):
        yield block[1], "\n" * text.count("\n", 0, block.start(2)) + block[2]


def commands_in(code: str) -> list[list[str]]:
    commands = [shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines()]
    return [words for words in commands if words]


def what_examples_are_given(page: Path) -> dict[str, Any]:
    model, x = torch.nn.Linear(16, 8).eval(), torch.randn(4, 16)
    model.forward = lambda x: torch.nn.Linear.forward(model, x)  # so that the input is named `x`
    program = torch.export.export(model, (x,))
    torch.export.save(program, "model.pt2")
    castiron.compile(program).save("model.iron")
    np.save("x.npy", x.numpy())
    save_file(model.state_dict(), "new.safetensors")
    shutil.copytree(ROOT / "tests/fixtures", "tests/fixtures")
    names = {"__name__": "__main__", "torch": torch, "castiron": castiron, "model": model, "x": x}
    if page.name == "models.md":
        from architectures import random_tokens, toy
        from examples.python.generate import compile_for_generation

        names["model"] = toy("AutoModelForCausalLM", "llama", num_hidden_layers=1).eval()
        names |= {
            "prompt": {"input_ids": random_tokens(1, 5)},
            "compile_for_generation": compile_for_generation,
        }
    return names


def check_cpp(blocks: list[str]) -> None:
    sources = [*ROOT.glob("src/**/*.cpp"), *ROOT.glob("examples/**/*.cpp")]
    quotable = "".join("".join(path.read_text().split()) for path in sources)
    bodies = [re.sub(r"#include.*", "", code) for code in blocks if "".join(code.split()) not in quotable]
    if bodies:
        program = CPP_GIVEN + "".join(f"void example{i}() {{{body}}}\n" for i, body in enumerate(bodies))
        command = ["c++", "-std=c++20", "-fsyntax-only", f"-I{ROOT}/include", "-xc++", "-"]
        subprocess.run(command, input=program, text=True, check=True)


def run_command(words: list[str]) -> None:
    if words[0] == "castiron":
        subprocess.run([PROGRAMS / "castiron", *words[1:]], check=True)
    elif words[0] == "make":
        targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
        assert {word for word in words[1:] if "=" not in word} <= set(targets)
    for word in words:
        if re.fullmatch(r"(tests|scripts|examples|src)/[\w/.]+", word):
            assert (ROOT / word).exists()


@pytest.mark.filterwarnings("ignore::castiron.FallbackWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if any(blocks_of(page))], ids=lambda page: page.name)
def test_examples(cpu_target: Target, page: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    names = what_examples_are_given(page)
    for language, code in blocks_of(page):
        if language == "python":
            exec(compile(code, page, "exec", dont_inherit=True), names)
        elif language == "sh":
            for words in commands_in(code):
                run_command(words)
    if blocks := [code for language, code in blocks_of(page) if language == "cpp"]:
        check_cpp(blocks)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page: Path) -> None:
    prose = re.sub(r"^```.*?^```$|`[^`\n]*`", "code", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / path if path else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
