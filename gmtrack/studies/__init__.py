"""Monte Carlo studies: which method, at which order, for this problem?"""

from gmtrack.studies.report.latex import latex_table
from gmtrack.studies.report.paper import save_for_print, write_paper
from gmtrack.studies.report.writer import write_study
from gmtrack.studies.runner import compare
from gmtrack.studies.study import Study, load_study

__all__ = ["Study", "compare", "latex_table", "load_study", "save_for_print", "write_paper", "write_study"]
