"""The one pipeline for edits, and the plans that it stores."""
