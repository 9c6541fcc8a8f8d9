"""From a plain Python function to its compiled values and derivatives."""
