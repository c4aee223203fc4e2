"""Declarations: a model's grain, population and column meanings, stored in its YAML as meta and tests."""
