"""The settings of `model.kind: ensemble`. `raypipe ensemble` writes them, and no user does."""

from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, model_validator

from raypipe.job import Job
from raypipe.job.model import ModelSettings
from raypipe.job.stored import job_from_stored, stored_settings

ENSEMBLE = "ensemble"
HOW_TO_MAKE = "Train each member as a run of its own, and combine them with `raypipe ensemble RUN RUN --name NAME`."


def _parse_job(job: Any) -> Any:
    return job_from_stored(job) if isinstance(job, dict) and isinstance(job.get("data"), dict) else job


# It is held as an object, which takes a module from the user's script along to the tasks.
_MemberJob = Annotated[Job, BeforeValidator(_parse_job), PlainSerializer(stored_settings)]


class Settings(ModelSettings):
    """Lists the members of an ensemble."""

    members: list[_MemberJob]
    """The job that each member was trained with."""

    @model_validator(mode="before")
    @classmethod
    def _require_members(cls, values: Any) -> Any:
        if isinstance(values, dict):
            members = values.get("members")
            if not (members and isinstance(members, list) and all(isinstance(each, dict | Job) for each in members)):
                raise ValueError(f"a job file cannot make an ensemble. {HOW_TO_MAKE}")
        return values
