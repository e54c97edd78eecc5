"""Classes of English words, as verbose patterns."""

HELPER = r"(?:am|is|are|was|were|has|have|had|do|does|did|can|could|will|would|shall|should|may|might|must)"
PREPOSITION = r"(?:of|for|on|in|from|to|at|by|with)"
DETERMINER = r"(?:the|an?|any|this|that|these|those|my|your|his|her|its|our|their)"
# Words that are no part of a thing's name.
FUNCTION_WORD = rf"""(?:{HELPER}|{PREPOSITION}|{DETERMINER}|i|you|he|she|it|we|they|there|which|who|be|been|not
    |and|or|but|so|as|if|than|then|now|when|once|since|because|while|after|before|until|instead)\b"""
