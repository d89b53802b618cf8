"""Operations that change levels, and leave pixels where they are."""
