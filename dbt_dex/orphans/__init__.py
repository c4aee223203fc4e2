"""`maintain orphans`: what the warehouse still holds and the project no longer builds."""
