//! Writing an image to a card.
