-- Every card looks for approvers to call.
CREATE INDEX members_approvers ON members (approver, since);
