"""Value models, and picking the best attempt with one."""
