-- What targets have learnt in earlier sweeps and cannot see again, such as that a Flink job has ended.
CREATE TABLE lakesweep_facts (
    kind    TEXT NOT NULL,
    subject TEXT NOT NULL,
    fact    TEXT NOT NULL, -- JSON
    PRIMARY KEY (kind, subject)
);
