"""A study's summary as a LaTeX table."""

import re
import unicodedata
from collections.abc import Sequence

from gmtrack.studies.labels import get_method_names, wrap_title
from gmtrack.studies.report.text import describe_convergence, format_cell
from gmtrack.studies.study import Study

_COMMANDS = {
    "\\": "textbackslash",
    "^": "textasciicircum",
    "~": "textasciitilde",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
    '"': "textquotedbl",
    "`": "textasciigrave",
    "'": "textquotesingle",
    "µ": "textmu",
    "−": "textminus",
}
_ESCAPES = {char: f"\\{char}" for char in "#$%&_{}"}
_ESCAPES |= {char: f"\\{name}{{}}" for char, name in _COMMANDS.items()}
_MAX_HEADING_LENGTH = 22
_GREEK_LETTERS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"  # those that LaTeX has a command for


def escape_latex(text: str) -> str:
    r"""Return a user's `text` escaped, so that LaTeX prints it literally.

    Examples:
        >>> print(escape_latex(r"50% of \input{λ_1}"))
        50\% of \textbackslash{}input\{\ensuremath{\lambda}\_1\}
    """
    escaped = "".join(map(_escape_character, unicodedata.normalize("NFC", text)))
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # prevents the ligatures -- and ,,


def _escape_character(char: str) -> str:
    if char in _GREEK_LETTERS:
        name = unicodedata.name(char).split()[-1].lower().replace("lamda", "lambda")
        return f"\\ensuremath{{\\{name.capitalize() if char.isupper() else name}}}"
    return _ESCAPES.get(char, char) if char.isprintable() else " "


def _format_number(text: str) -> str:
    """Return `text`, a number or an interval from `format_cell`, in math mode."""
    if text in ("n/a", ""):
        return "--" if text else ""
    text = re.sub(r"e([-+]\d+)", lambda power: f"\\cdot 10^{{{int(power[1])}}}", text)
    text = re.sub(r"(?<=\d),(?=\d)", r"\\,", text)  # a thin space separates thousands
    text = text.replace(", ", r",\ ").replace("%", r"\%").replace("inf", r"\infty")
    return f"${text}$"


def latex_table(study: Study, metrics: Sequence[str] = ("rmse", "log_score", "nees")) -> str:
    r"""Return a `tabular` with a row for each method, and each metric with its 95% interval.

    It needs the packages booktabs and fontenc with T1. Runs that failed get a column, and a reference that
    has not converged gets a note.

    Args:
        study: From `compare` or `load_study`. Each point of a sweep is a group of rows. A method's order
            follows its name, if there are several.
        metrics: Columns of `study.summary`. The default is for one target.

    Returns:
        The LaTeX source.

    Examples:
        >>> from gmtrack import compare
        >>> study = compare("relay", fusion="bayes", runs=2, costly=(), workers=1)
        >>> print(latex_table(study, ["nees"]).splitlines()[2])
        Method & \multicolumn{2}{c}{NEES per dimension} \\
    """
    names = [study.metric(name) for name in ([metrics] if isinstance(metrics, str) else metrics)]
    count_columns = ["failed"] if study.summary["failed"].any() else []
    header = [f"\\multicolumn{{2}}{{c}}{{{_format_heading(study.label(name))}}}" for name in names]
    columns = "l" + r"r@{\hspace{0.4em}}l" * len(names) + "r" * len(count_columns)
    width = 1 + 2 * len(names) + len(count_columns)
    lines = [f"\\begin{{tabular}}{{{columns}}}", r"\toprule"]
    lines.append(_format_row(["Method", *header, *["Failed"] * len(count_columns)]))
    has_orders = study.summary["order"].nunique() > 1
    for title, case in study.cases():
        lines.append(r"\midrule")
        if title:
            lines.append(_format_row([f"\\multicolumn{{{width}}}{{l}}{{\\itshape {escape_latex(title)}}}"]))
        labels = get_method_names(case.summary) if has_orders else case.summary["method"]
        for method, (_, row) in zip(labels, case.summary.iterrows(), strict=True):
            cells = [f"{{{escape_latex(method)}}}"]  # Braces keep a leading [ or * from the \\ before it.
            for name in names:
                value, bracket, interval = format_cell(row, name).partition(" [")
                interval = _format_number(bracket.strip() + interval)
                cells += [_format_number(value), f"{{\\footnotesize {interval}}}"]
            lines.append(_format_row([*cells, *(str(row[name]) for name in count_columns)]))
    lines.append(r"\bottomrule")
    if "divergence" in names and any(any(describe_convergence(case)) for _, case in study.cases()):
        note = "The reference is not shown to have converged."
        lines.append(_format_row([f"\\multicolumn{{{width}}}{{l}}{{\\footnotesize {note}}}"]))
    return "\n".join([*lines, r"\end{tabular}", ""])


def _format_heading(title: str) -> str:
    lines = [escape_latex(line) for line in wrap_title(title, _MAX_HEADING_LENGTH)]
    return lines[0] if len(lines) == 1 else f"\\shortstack{{{{{lines[0]}}}\\\\{{{lines[1]}}}}}"


def _format_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
