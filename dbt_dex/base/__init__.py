"""The small types and services that everything else uses."""
