"""The plan and its two jobs: rules matched to data, lists chosen, and users assigned to them."""
