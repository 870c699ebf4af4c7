//! Records that wait in order, packed into blocks so that each costs no allocation of its own.

use std::collections::VecDeque;

const PREFIX: usize = size_of::<u32>();

/// A block takes no more records once it is this long.
const BLOCK: usize = 32 << 10;

#[derive(Default)]
pub struct Queue(VecDeque<Vec<u8>>);

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, parts: &[&[u8]]) {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        let mut block = self.0.pop_back_if(|block| block.len() < BLOCK).unwrap_or_default();
        block.reserve(PREFIX + length);
        block.extend((length as u32).to_ne_bytes());
        parts.iter().for_each(|part| block.extend_from_slice(part));
        self.0.push_back(block);
    }

    /// Hands over the first records, until about `budget` bytes have gone.
    pub fn take(&mut self, mut budget: usize, mut deliver: impl FnMut(&[u8])) {
        while let Some(block) = self.0.pop_front_if(|_| budget > 0) {
            budget = budget.saturating_sub(block.len());
            let mut rest = &block[..];
            while let Some((prefix, records)) = rest.split_first_chunk::<PREFIX>() {
                let record;
                (record, rest) = records.split_at(u32::from_ne_bytes(*prefix) as usize);
                deliver(record);
            }
        }
    }
}
