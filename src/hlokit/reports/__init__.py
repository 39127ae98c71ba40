"""What an analysis gives back, and how that looks as text, as JSON and in a notebook."""

from hlokit.reports.blocks import Block, Figure, Finding, Lines, Paragraph, Table
from hlokit.reports.report import TOP, ListReport, Report, Section, Sections
from hlokit.reports.strict_json import strict_json
from hlokit.reports.styles import styled

__all__ = [
    "TOP",
    "Block",
    "Figure",
    "Finding",
    "Lines",
    "ListReport",
    "Paragraph",
    "Report",
    "Section",
    "Sections",
    "Table",
    "strict_json",
    "styled",
]
