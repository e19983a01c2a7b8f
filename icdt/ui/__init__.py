"""The page. Nothing outside this package imports gradio."""

import os

from icdt.ui.network import bypass_proxies

# Gradio reads its variables, and builds an HTTP client from the proxy variables, on import.
# Inherited values could block `launch` (GRADIO_DEBUG) or expose files (GRADIO_ALLOWED_PATHS).
for _name in [name for name in os.environ if name.startswith("GRADIO_")]:
    del os.environ[_name]
with bypass_proxies():
    import gradio  # noqa: F401
