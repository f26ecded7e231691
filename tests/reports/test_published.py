import runpy

import pytest

from support import PROJECT

published = runpy.run_path(str(PROJECT / "benchmarks/published.py"))


@pytest.mark.parametrize("name", published["PAGES"])
def test_the_docs_tables_are_those_of_the_recorded_runs(name):
    page = (PROJECT / name).read_text(encoding="utf-8")
    assert "<!-- table: " in page
    assert published["with_tables"](page) == page, "run: python benchmarks/published.py"


def test_a_stale_table_is_replaced_by_the_runs_and_the_papers_figures():
    page = published["with_tables"]("<!-- table: paper accuracy DeCoOp -->\n| stale |\n\nText\n")
    assert page.endswith(
        "| DeCoOp | 94.40 ± 0.19 | 94.50 ± 0.22 | 78.22 ± 0.59 | 78.61 ± 0.59 | 60.36 ± 2.27 | 61.90 ± 3.72 |\n\nText\n"
    )
