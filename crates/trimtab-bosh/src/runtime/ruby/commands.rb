# frozen_string_literal: true

require 'digest'
require 'json'
require 'tmpdir'
require 'zlib'
require_relative 'report'
require_relative 'instance'
require_relative 'job_source'
require_relative 'renderer'
require_relative 'supervisor'

module Trimtab
  # Each method is a first argument of main.rb.
  module Commands
    SOURCES = '/var/vcap/jobs-src'
    DATA = '/var/vcap/bosh/group.json'
    # A termination message holds 4,096 bytes.
    PAGE = 4000

    class << self
      # Reports one page of the image's compressed job specs, as "PAGES DIGEST TEXT".
      def specs(page)
        text = [Zlib.deflate(JobSource.summaries(SOURCES), Zlib::BEST_COMPRESSION)].pack('m0')
        pages = text.scan(/.{1,#{PAGE}}/o)
        Trimtab.report("#{pages.size} #{Digest::SHA256.hexdigest(text)} #{pages[Integer(page)]}")
      end

      # Renders these jobs for the first instances, and keeps nothing.
      def check(count, *jobs)
        group = read_json(File.read(DATA))
        Integer(count).times do |index|
          instance = Instance.new(group, index, ENV.fetch('BOSH_IP'))
          Dir.mktmpdir { |folder| render_runnable(instance, jobs, folder) }
        end
      end

      # Renders these jobs for this Pod.
      def render(*jobs)
        Peers.reset
        render_runnable(this_instance, jobs, JOBS)
        Bpm.install_command
        Vcap.share(JOBS)
      end

      # Runs one rendered job until the container is stopped.
      def run(job)
        Trimtab.within("job #{job}") { Supervisor.new(this_instance, job).run }
      end

      # What a job's scripts get for `bpm`.
      def bpm(*arguments)
        Bpm.command(this_instance, arguments)
      end

      # Reports the job specs of a release's source folder.
      def local_specs(jobs_folder)
        Trimtab.report(JobSource.summaries(jobs_folder))
      end

      # Renders every instance of the group on standard input into FOLDER/INDEX/JOB.
      def local_render(folder)
        group, count, sources = read_json($stdin.read).values_at('group', 'count', 'sources')
        count.times do |index|
          instance = Instance.new(group, index, '127.0.0.1')
          sources.each do |job, source|
            target = File.join(folder, index.to_s, job)
            Renderer.new(instance, job, source).write(target, 0o700)
          end
        end
      end

      private

      def read_json(text)
        JSON.parse(text, max_nesting: false)
      end

      def this_instance
        index = Integer(ENV.fetch('BOSH_INDEX'))
        Instance.new(read_json(File.read(DATA)), index, ENV.fetch('BOSH_IP'))
      end

      def render_runnable(instance, jobs, folder)
        jobs.each do |job|
          target = File.join(folder, job)
          Renderer.new(instance, job, File.join(SOURCES, job)).write(target, 0o750)
          Trimtab.within("job #{job}") { Supervisor.processes(instance, job, target) }
        end
      end
    end
  end
end
