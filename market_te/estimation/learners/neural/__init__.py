"""Neural learners in torch: shared training code, and a module for each architecture."""
