"""Pull requests, issues and checks on GitHub, GitLab and Gitea or Forgejo, behind one port."""
