"""The operators of language models beyond attention: experts, recurrent states, gates and hashes."""
