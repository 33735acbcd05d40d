"""timm's and torchvision's networks as oracles for the zoo, and stand-ins for their downloads."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch


def settle(module, size):
    """Give a new module the varied biases and batch-norm statistics of a trained one."""
    with torch.no_grad():
        for layer in module.eval().modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.reset_running_stats()
                layer.train().momentum = 1.0
                layer.weight.uniform_(0.5, 1.0)
            elif isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
                bound = (6 / layer.weight[0].numel()) ** 0.5
                layer.weight.uniform_(-bound, bound)
            if isinstance(getattr(layer, "bias", None), torch.Tensor):
                layer.bias.uniform_(-0.2, 0.5)
        if any(isinstance(layer, torch.nn.BatchNorm2d) for layer in module.modules()):
            module(torch.randn(2, 3, *size))
    return module.eval()


def arrays(module):
    return {key: tensor.numpy() for key, tensor in module.state_dict().items()}


@contextmanager
def serve(*replies):
    """A loopback server that gives each reply once: (status, body, the length that it promises)."""
    waiting = list(replies)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, length = waiting.pop(0)
            self.send_response(status)
            if length is not None:
                self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

        do_HEAD = do_GET  # noqa: N815

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()
    assert not waiting
