"""Names that version 0.1.0 wrote into pickles of converted Hugging Face norms."""

from ._handwritten import Probed

LlamaRMSNorm = GemmaRMSNorm = Probed
