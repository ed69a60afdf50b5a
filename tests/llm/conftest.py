import pytest

from kerneltui.llm.remote import Limits
from kerneltui.llm.specs import open_model
from kerneltui.records.settings import Settings

SPECS = {
    "openai": "openai:gpt-6.2-sol",
    "gemini": "gemini:gemini-4-hydrogen",
    "anthropic": "anthropic:claude-sonnet-5-6",
    "azure": "azure:gpt-6.2-sol",
    "openrouter": "openrouter:anthropic/claude-opus-4.5",
    "local": "local:tiny",
}


@pytest.fixture(params=SPECS)
def provider(request):
    return request.param


@pytest.fixture
async def connect(server, tmp_path):
    """Opens a provider's model on the stand-in server, with short waits between retries."""
    models = []

    def connect(provider, effort=None, **limits):
        model = open_model(
            SPECS.get(provider, provider),
            Settings(base_url=server.base_url, effort=effort),
            mailbox=tmp_path,
            limits=Limits(**{"attempts": 3, "first_wait_s": 0.001, **limits}),
        )
        models.append(model)
        return model

    yield connect
    for model in models:
        await model.aclose()
