//! Partition tables, filesystems and block maps; writing to a card.
