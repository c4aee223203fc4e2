"""A report as text, HTML, Markdown, JUnit XML and annotations."""
