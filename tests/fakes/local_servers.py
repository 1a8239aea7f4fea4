"""A real llama-server and a real Ollama on loopback, with the model that `TEST_GGUF` names.

The chat templates are ours, so a model with no training for tools can be shown calls and copy them.
"""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx2
import pytest

from rig.server import free_port

WINDOW = 8192

JINJA = """\
{%- if tools %}<|im_start|>system
Tools: {% for tool in tools %}{{ tool.function.name }} {% endfor %}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or "" }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""

GO_TEMPLATE = """\
{{ if .Tools }}<|im_start|>system
Tools: {{ range .Tools }}{{ .Function.Name }} {{ end }}<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{ end }}</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""

# It opens the reasoning itself, so all that the model writes is reasoning.
_THINKING = """\
{{ range .Messages }}<|im_start|>{{ .Role }}
{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
<think>"""


def _needed(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    if not os.environ.get("TEST_GGUF"):
        pytest.skip("TEST_GGUF does not name a small model's file")
    return os.path.abspath(os.environ["TEST_GGUF"])


@contextmanager
def _serving(command, folder, ready_at, env=None):
    log = folder / "server.log"
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), **(env or {})}
    with log.open("w") as out, subprocess.Popen(command, env=env, stdout=out, stderr=out) as server:
        try:
            while not _answers(ready_at):
                assert server.poll() is None, log.read_text()[-2000:]
                time.sleep(0.2)
            yield env
        finally:
            server.terminate()


def _answers(url):
    with suppress(httpx2.TransportError):
        return httpx2.get(url, trust_env=False).is_success
    return False


@contextmanager
def llama_server(folder, template=JINJA, *flags):
    """Gives the variables with which `openai/small` reaches it."""
    model, port = _needed("llama-server"), free_port()
    (folder / "chat.jinja").write_text(template)
    command = f"llama-server --offline --port {port} -c {WINDOW} -np 1 -t 1 --temp 0".split()
    command += ["-m", model, "--chat-template-file", str(folder / "chat.jinja"), *flags]
    with _serving(command, folder, f"http://127.0.0.1:{port}/health"):
        yield {"OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1"}


@contextmanager
def ollama(folder):
    """Gives the variables that reach `ollama/small`, `ollama/thinker` and `ollama/toolless`."""
    model, url = _needed("ollama"), f"http://127.0.0.1:{free_port()}"
    # As its own proxy it can reach no registry.
    own = {"OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1", "HTTPS_PROXY": url}
    with _serving(["ollama", "serve"], folder, url, own) as env:
        for name, source, template in (
            ("small", model, GO_TEMPLATE),
            ("thinker", "small", _THINKING),
            ("toolless", "small", "{{ .Prompt }}"),
        ):
            settings = "PARAMETER temperature 0\nPARAMETER num_thread 1\nPARAMETER repeat_penalty 1"
            text = f'FROM {source}\n{settings}\nTEMPLATE """{template}"""\n'
            (folder / "Modelfile").write_text(text)
            create = ["ollama", "create", name]
            subprocess.run(create, cwd=folder, env=env, check=True, capture_output=True)
        yield {"OLLAMA_BASE_URL": f"{url}/v1"}
    shutil.rmtree(folder / ".ollama")  # it holds a copy of the model
