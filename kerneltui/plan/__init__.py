"""A candidate's launch plan: parsed, lowered to formulas of the sizes, and evaluated."""
