import errno
import gzip
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import rows

from sgm_jax import compare, edge_tests, fit, fit_covariance, load, simulate
from sgm_jax.cli import commands, findings

NAMES = ["=A1+1", "<b>", "a$b$", "Größe", r"$\frac$", *"fghij", "'=A1+1", "l\uffff"]
FRAME = pd.DataFrame(rows(), columns=NAMES)


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("data.csv", index=False)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["sgm-jax", *line.split()])
        with pytest.raises(SystemExit) as ended:
            commands.main()
        return ended.value.code, *capsys.readouterr()

    return run


def test_fit_writes_every_result_with_names_as_text(run):
    code, printed, said = run("fit data.csv --out out --bootstrap 2")
    assert (code, said) == (0, "")
    expected, edges = fit(FRAME), pd.read_csv("out/edges.csv")
    assert_allclose(
        edges["partial_correlation"], expected.edges()["partial_correlation"], atol=1e-5
    )
    matrix = pd.read_csv("out/precision.csv", index_col=0)
    assert_allclose(matrix, expected.precision, atol=1e-5)
    assert list(matrix) == list(matrix.index) == ["'=A1+1", *NAMES[1:-2], "''=A1+1", NAMES[-1]]
    assert "'=A1+1" in set(edges["source"]) & set(pd.read_csv("out/stability.csv")["source"])
    graph, nodes = nx.read_graphml("out/graph.graphml"), pd.read_csv("out/nodes.csv", index_col=0)
    assert load("out/fit.npz").names == NAMES and list(graph) == [*NAMES[:-1], r"l\uffff"]
    assert_allclose(nodes["closeness"], expected.nodes()["closeness"], rtol=1e-3)
    assert_allclose([x for _, x in graph.nodes("strength")], nodes["strength"])
    assert "strength_lower" in nodes and "<svg" in Path("out/network.svg").read_text("utf-8")
    partial = pd.read_csv("out/partial_correlation.csv", index_col=0)
    assert_allclose(partial, expected.partial_correlation, atol=1e-5)
    tests = edge_tests(FRAME, expected)
    assert_allclose(pd.read_csv("out/tests.csv")["q_value"], tests["q_value"], rtol=1e-3)
    holding = len(tests.query("selected and q_value <= 0.05"))
    assert (edges["q_value"] <= 0.05).sum() == holding
    assert f"{holding} of the {len(edges)} edges hold" in printed and "bootstrap: " in printed


def test_names_that_the_font_lacks_make_one_note(run):
    FRAME.rename(columns={"f": "睡眠", "g": "疲労"}).to_csv("data.csv", index=False)
    code, _, said = run("fit data.csv --out out")
    assert code == 0 and said.count("\n") == 1 and "font" in said
    assert "睡眠" in Path("out/network.svg").read_text("utf-8")


def test_a_file_of_correlations_is_fitted_given_its_rows(run):
    FRAME.corr().to_csv("correlations.csv")
    assert run(f"fit correlations.csv --covariance-of {len(FRAME)} --out out")[0] == 0
    expected = fit_covariance(FRAME.corr(), len(FRAME))
    assert_allclose(load("out/fit.npz").precision, expected.precision, atol=1e-4)
    assert "--covariance-of" in "".join(run("fit correlations.csv --out rows")[1:])


@pytest.mark.filterwarnings("ignore:.* cells are missing")
def test_a_missing_code_is_a_gap(run):
    gaps = np.random.default_rng(0).random(FRAME.shape) < 0.02
    FRAME.mask(gaps, 0.0).to_csv("coded.csv", index=False)
    assert run("fit coded.csv --missing 0 --out out")[0] == 0
    assert load("out/fit.npz").missing == gaps.sum()


def test_compare_takes_two_files_or_one_with_labels_or_folders_of_subjects(run):
    halves = FRAME[::2], FRAME[1::2].assign(f=-FRAME["f"])
    for name, half in zip("ab", halves, strict=True):
        half.to_csv(f"{name}.csv", index=False)
        Path(name).mkdir()
        for subject in range(4):
            half[subject::4].to_csv(f"{name}/{subject}.csv", index=False)
    pd.concat(halves, keys=["a", "b"], names=["group", None]).droplevel(1).to_csv("both.csv")
    expected = compare(*halves)
    for line in ("a.csv b.csv", "both.csv --label group"):
        assert f"p = {expected.p_value:.3g}" in run(f"compare {line} --out out --overwrite")[1]
        found = pd.read_csv("out/differences.csv")
        assert_allclose(found["difference"], expected.edges()["difference"], atol=1e-6)
    assert run("compare a b --out subjects")[0] == 0 and Path("subjects/networks.svg").exists()
    assert json.loads(Path("subjects/summary.json").read_text("utf-8"))["p_value"] > 1 / 70


def test_centring_removes_a_class_effect_and_needs_every_label(run):
    classes = pd.Series(np.arange(len(FRAME)) % 2)
    table = FRAME.add(5 * classes, axis=0).assign(group=classes.map({0: "control", 1: "case"}))
    table.to_csv("classes.csv", index=False)
    code, _, said = run("fit classes.csv --label group --centre-within --out out")
    expected = fit(FRAME, covariates=classes)
    assert code == 0 and "mean of each 'group'" in said
    assert_allclose(load("out/fit.npz").precision, expected.precision, atol=1e-4)

    assert run("fit classes.csv --covariate group --out same")[::2] == (0, "")
    assert_allclose(load("same/fit.npz").precision, expected.precision, atol=1e-4)
    for line in ("--label group --out pooled", "--out unnamed"):
        assert "classes in 'group' differ in their means" in run(f"fit classes.csv {line}")[2]

    table.loc[3, "group"] = None
    table.to_csv("classes.csv", index=False)
    code, _, said = run("fit classes.csv --label group --centre-within --out other")
    assert code == 1 and "rows 3 (from 0) have no class" in said


def test_the_summary_repeats_the_run(run, tmp_path):
    run("fit data.csv --out out --lam0 0.1 --lam1 0.01")
    summary = json.loads((tmp_path / "out/summary.json").read_text(encoding="utf-8"))
    assert_allclose(
        fit(FRAME, **summary["settings"]).precision, load("out/fit.npz").precision, atol=1e-5
    )
    assert (
        summary["command"].startswith("sgm-jax fit data.csv")
        and summary["result"]["converged"] is True
    )


def spreadsheet(table, path):
    text = table.to_csv(sep=";", decimal=",", lineterminator="\r\n")
    path.write_bytes(f"Results\r\n\r\n{text}".encode("utf-8-sig"))


def workbook(table, path):
    with pd.ExcelWriter(path) as writer:
        table.to_excel(writer, index=False)
        writer.book.active["A1000000"].number_format = "0.00"


def series_matrix(table, path):
    counts = "\t".join(["!Sample_channel_count", *"1" * len(table)])
    body = table.rename(index="GSM{}".format).T.to_csv(sep="\t", index_label="ID_REF")
    text = f"{counts}\n!series_matrix_table_begin\n{body}!series_matrix_table_end\n"
    path.write_bytes(gzip.compress(text.encode()))


SAVED = {
    "spreadsheet.csv": spreadsheet,
    "formatted.xlsx": workbook,
    "series_matrix.txt.gz": series_matrix,
    "commas.csv": lambda table, path: path.write_text(table.to_csv(index=False) + "," * 16383),
    "comments.1D": lambda table, path: np.savetxt(path, table, header="TR = 2"),
    "table.parquet": pd.DataFrame.to_parquet,
    "table.dta": lambda table, path: table.to_stata(path, write_index=False),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_same_graph(run, name):
    SAVED[name](FRAME.set_axis(list("abcdefghijkl"), axis=1), Path(name))
    assert run(f"fit {name} --out out")[0] == 0
    assert_allclose(load("out/fit.npz").precision, fit(FRAME).precision, atol=1e-5)


def test_nothing_is_overwritten_unasked_or_left_half_written(run, tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    for name in ("edges.csv", "mine.txt"):
        (tmp_path / "out" / name).write_text("old")
    code, _, error = run("fit data.csv --out out")
    assert code == 1 and "--overwrite" in error

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(findings.nx, "write_graphml", full)
        assert run("fit data.csv --out out --overwrite")[0] == 1
        assert (
            f"No space left on device: {str(Path('new/graph.graphml'))!r}"
            in run("fit data.csv --out new")[2]
        )
    assert sorted(path.name for path in tmp_path.rglob("*")) == [
        "data.csv",
        "edges.csv",
        "mine.txt",
        "out",
    ]
    assert (tmp_path / "out/edges.csv").read_text() == "old"
    assert run("fit data.csv --out out --overwrite")[0] == 0
    assert (tmp_path / "out/mine.txt").read_text() == "old" and len(
        pd.read_csv("out/edges.csv")
    ) >= 11


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit absent.csv --out out", "absent.csv"),
        ("fit data.csv --out out --lam1 -1", "negative"),
        ("fit data.csv --out data.csv", "is a file"),
        ("fit data.csv --out data.csv/below", "below"),
        ("fit absent.csv --out out --bootstrap 1", "--bootstrap must be"),
        ("fit absent.csv --out out --method best", "method must be one of"),
        ("fit data.csv --out out --bootstrap 9 --block 999", "more than half"),
        ("fit data.csv --out out --covariance-of 9 --id f", "--id needs the rows"),
        ("compare data.csv --out out", "two files"),
        ("compare data.csv . --out out", "two files"),
        ("simulate --method absent:estimate", "cannot be imported"),
        ("simulate -n many", "whole numbers"),
        ("simulate --figure data.csv/study.pdf", "data.csv"),
        ("simulate --model 7", "model must be one of 1, 2, 3, 4, chain"),
        ("classify data.csv --label class", "class"),
    ],
)
def test_an_error_is_one_line_and_comes_before_any_fit(run, line, cause, monkeypatch):
    monkeypatch.setattr("sgm_jax.runtime.programs.find", None)
    code, printed, error = run(line)
    assert (code, printed, error.count("\n")) == (1, "", 1) and cause in error


def test_the_studies_print_tables(run):
    code, table, _ = run("simulate --model 3 -n 200 -p 12 --replicates 2 --method sgm,glasso")
    assert code == 0 and "frobenius" in table and len(table.splitlines()) == 3
    FRAME.assign(kind=np.where(FRAME["f"] > 0, "a", "b")).to_csv("labelled.csv", index=False)
    code, table, _ = run("classify labelled.csv --label kind --splits 2 --format csv")
    assert code == 0 and "mcc_se" in table


def test_a_study_takes_a_grid_and_a_users_function(run, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("own_methods.py").write_text(
        "import numpy\ndef inverse(rows, _): return numpy.linalg.inv(numpy.cov(rows.T))"
    )
    grid = "--model chain,hub -n 50 -n 99 -p 12 --sampler t=4 --measure kl --replicates 2"
    code, table, _ = run(
        f"simulate {grid} --method own_methods:inverse --format latex --figure a.pdf"
    )
    own = sys.modules["own_methods"].inverse
    options = {"methods": own, "sampler": "t=4", "measures": "kl", "replicates": 2}
    assert table.strip() == simulate(["chain", "hub"], [50, 99], 12, **options).format("latex")
    assert code == 0 and Path("a.pdf").read_bytes().startswith(b"%PDF")


def test_an_interrupt_ends_a_call_that_never_returns_and_keeps_what_is_finished(tmp_path):
    (tmp_path / "stuck.py").write_text(
        "import numpy, pathlib, signal, time\n"
        # A process that is started in the background inherits an order to ignore Ctrl-C.
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "def method(rows, _):\n"
        "    while len(list(pathlib.Path('kept').glob('*.npz'))) == 2:\n"
        "        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])\n"
        "        pathlib.Path('stuck').touch()\n"
        "        time.sleep(1000)\n"
        "    return numpy.eye(12)\n"
    )
    line = "-m sgm_jax simulate -p 12 --method stuck:method --checkpoint kept"
    with subprocess.Popen([sys.executable, *line.split()], cwd=tmp_path) as child:
        try:
            while not (tmp_path / "stuck").exists() and child.poll() is None:
                time.sleep(0.05)
            child.send_signal(signal.SIGINT)
            assert child.wait(100) == 130
        finally:
            child.kill()
    assert len(list(tmp_path.glob("kept/*.npz"))) == 2
