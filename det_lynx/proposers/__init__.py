"""Networks that propose boxes with class scores: a frozen trunk, and a small tail for each task."""
