"""Reviews a branch in throwaway schemas."""
