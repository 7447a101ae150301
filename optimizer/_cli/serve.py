"""`einplan serve`."""

from typing import Annotated

from typer import Option


def serve(
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
) -> None:
    """Serve plans over HTTP."""
    import uvicorn

    uvicorn.run("server._app:create_app", factory=True, host=host, port=port)
