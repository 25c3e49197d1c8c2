"""What prepare found in the data."""

from pydantic import BaseModel

_EXAMPLES = 3


class DataReport(BaseModel):
    rows: int = 0
    series: int = 0
    time_steps: int = 0  # of all series, gaps included
    training_windows: int = 0
    validation_windows: int = 0
    series_without_training_windows: int = 0
    series_without_validation_windows: int = 0
    examples_without_training_windows: list[str] = []
    examples_without_validation_windows: list[str] = []
    longest_training_run: int = 0
    missing_steps: int = 0
    missing_values: int = 0
    duplicate_rows: int = 0

    def __add__(self, other: "DataReport") -> "DataReport":
        merged = {name: value + getattr(other, name) for name, value in self}
        merged |= {name: value[:_EXAMPLES] for name, value in merged.items() if isinstance(value, list)}
        merged["longest_training_run"] = max(self.longest_training_run, other.longest_training_run)
        return DataReport(**merged)

    def lines(self) -> list[str]:
        lines = [
            f"{self.rows:,} rows in {self.series:,} series make {self.training_windows:,} training and "
            f"{self.validation_windows:,} validation windows."
        ]
        for split in ("training", "validation") if self.validation_windows else ("training",):
            if count := getattr(self, f"series_without_{split}_windows"):
                examples = ", ".join(getattr(self, f"examples_without_{split}_windows"))
                lines.append(f"Series with no {split} window: {count:,}, such as {examples}.")
        repairs = {
            "Time steps without a target (see data.gaps)": self.missing_steps,
            "Missing or infinite input values filled": self.missing_values,
            "Duplicate rows merged": self.duplicate_rows,
        }
        return lines + [f"{what}: {count:,}." for what, count in repairs.items() if count]
