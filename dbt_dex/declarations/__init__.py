"""What a model means, said in the payload and kept in its YAML as meta and as tests."""
