"""The `env_*` tools. They are apart from `gym`, because importing that loads Gymnasium."""
