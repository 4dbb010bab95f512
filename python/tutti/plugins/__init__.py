"""Plug-ins that send the tensor-parallel collectives of vLLM and SGLang to Tutti. TUTTI_PLUGIN=1 turns them on."""
