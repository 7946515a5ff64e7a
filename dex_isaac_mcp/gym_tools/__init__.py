"""The `env_*` tools. They are kept out of `gym`, because importing that package loads Gymnasium."""
