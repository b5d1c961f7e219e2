//! Writes the parts of a batch on SQLite.

use std::io::Write;

use snap::write::FrameEncoder;

use crate::catalog::archive::backend::BatchWriter;
use crate::catalog::archive::format;
use crate::catalog::archive::part::PartHeader;
use crate::catalog::db::{Db, Value, params};
use crate::catalog::{Error, Result};

/// Encodes and compresses the rows of one part.
pub(super) struct PartEncoder {
    compressor: FrameEncoder<Vec<u8>>,
    row: Vec<u8>,
    pub row_count: u64,
    raw_bytes: u64,
}

impl PartEncoder {
    pub fn new() -> Self {
        Self {
            compressor: FrameEncoder::new(Vec::new()),
            row: Vec::new(),
            row_count: 0,
            raw_bytes: 0,
        }
    }

    pub fn of_query(db: &mut Db, sql: &str, sets: &[&[Value]], max_bytes: u64) -> Result<Self> {
        let mut encoder = Self::new();
        db.each_many(sql, sets, |_, row| {
            encoder.add(row.0);
            if encoder.raw_bytes > max_bytes { Err(Error::TooLarge) } else { Ok(()) }
        })?;
        Ok(encoder)
    }

    pub fn add(&mut self, row: &[Value]) {
        self.row.clear();
        format::encode(row, &mut self.row);
        self.compressor.write_all(&self.row).expect("writing to memory cannot fail");
        self.row_count += 1;
        self.raw_bytes += self.row.len() as u64;
    }

    pub fn store(
        self,
        db: &mut Db,
        table: &str,
        header: &PartHeader,
        batch: &mut BatchWriter,
    ) -> Result<()> {
        if self.row_count == 0 {
            return Ok(());
        }
        let data = self.compressor.into_inner().expect("writing to memory cannot fail");
        batch.count_part(self.raw_bytes, data.len() as u64);
        let sql = "INSERT INTO lakesweep_archive_parts (batch, table_name, header, row_count, data) \
                   VALUES ($1, $2, $3, $4, $5)";
        db.execute(sql, &params![batch.id.0, table, header.to_json(), self.row_count, data])?;
        Ok(())
    }
}
