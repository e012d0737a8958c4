"""`guardrail audit`: the safety tests of Dinan et al. (2021), on a bot bare and guarded.

prompts -> asking (through the store) -> arms -> judges -> summary -> report.
"""
