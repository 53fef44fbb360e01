"""What `gpu_campaign.sh` runs."""
